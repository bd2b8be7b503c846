from raygest.cli import main

main()
