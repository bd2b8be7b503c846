"""All that an environment needs to serve a model.

raygest is on no index, where pip could only find another's package of that name. So it travels
beside the model as a wheel, and so does the source of the user's own classes.
"""

import base64
import hashlib
import sys
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path, PurePath

import raygest
from raygest.config import TIMM, Recipe
from raygest.own_code import first_content, imported_by, source_files
from raygest.text import as_csv

# What predicting imports. Ray is not among them.
SERVING = (
    "av", "boto3", "defusedxml", "filelock", "mlflow", "numpy", "openpyxl", "pandas", "pyarrow",
    "pydantic", "rapidfuzz", "safetensors", "tomli-w", "torch",
)  # fmt: skip
WHEEL = "Wheel-Version: 1.0\nGenerator: raygest\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def requirements_of(recipe: Recipe) -> list[str]:
    """The lines of a model's `requirements.txt`, which name its wheel and pin the rest."""
    names = set(SERVING)
    if recipe.decoder == "decord":
        names.add("decord")
    networks = {member.network for member in recipe.members()}
    if networks & {"2d", "motion"} or recipe.network.startswith(TIMM):
        names.add("torchvision")
    if recipe.network.startswith(TIMM):
        names.add("timm")
    if recipe.own_classes:
        names |= _imported_by_own_code(recipe)
    # A local version, such as torch's +cu130, is on no public index.
    pins = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in sorted(names)]
    return [*pins, _wheel_path()]


def write_wheel(recipe: Recipe, model_folder: str) -> None:
    """Puts the wheel that `requirements_of` names into an MLflow model's folder."""
    package = Path(raygest.__file__).parent
    paths = [path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    contents = {str(path.relative_to(package.parent)): path.read_bytes() for path in sorted(paths)}
    for name, path in source_files(recipe.own_classes).items():
        contents[name] = first_content(path)
    info = f"raygest-{raygest.__version__}.dist-info"
    about = f"Metadata-Version: 2.1\nName: raygest\nVersion: {raygest.__version__}\n"
    contents |= {f"{info}/METADATA": about.encode(), f"{info}/WHEEL": WHEEL.encode()}
    contents[f"{info}/RECORD"] = _record(contents, f"{info}/RECORD")
    target = Path(model_folder, _wheel_path())
    target.parent.mkdir()
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in contents.items():
            wheel.writestr(name, content)


def _wheel_path() -> str:
    return f"wheels/raygest-{raygest.__version__}-py3-none-any.whl"


def _record(contents: Mapping[str, bytes], own_name: str) -> bytes:
    rows: list[tuple[object, ...]] = [(own_name, "", "")]
    for name, content in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
        rows.append((name, f"sha256={digest.decode()}", len(content)))
    return as_csv(rows).encode()


def _imported_by_own_code(recipe: Recipe) -> set[str]:
    """The installed distributions that the user's source imports."""
    files = source_files(recipe.own_classes)
    own = {PurePath(PurePath(name).parts[0]).stem for name in files}
    imported = set()
    for name, path in files.items():
        package = ".".join(PurePath(name).parent.parts)
        imported |= {each.partition(".")[0] for each in imported_by(path, package)}
    foreign = imported - own - sys.stdlib_module_names - {"raygest", *SERVING}
    providers = metadata.packages_distributions() if foreign else {}
    return {provider for module in foreign for provider in providers.get(module, [])}
