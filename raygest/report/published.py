"""Table 2 of Funke et al. 2019: JIGSAWS Suturing, leave one user out."""

# Method, look-ahead in seconds, then accuracy, average F1, edit score and F1@10.
ROWS = (
    ("2D ResNet-18, 5 fps", 0, 79.9, 73.3, 41.4, 55.4),
    ("3D (B), 5 fps", 0, 79.9, 73.7, 64.0, 75.2),
    ("3D (K), 5 fps", 0, 81.8, 75.8, 58.7, 71.1),
    ("3D (B) + window, 5 fps", 3, 84.0, 78.4, 80.7, 87.2),
    ("3D (K) + window, 5 fps", 3, 84.2, 78.4, 80.0, 87.1),
    ("2D ResNet-18, 10 fps", 0, 79.5, 73.1, 30.6, 44.2),
    ("3D (B), 10 fps", 0, 79.5, 73.6, 49.5, 62.8),
    ("3D (K), 10 fps", 0, 81.3, 75.1, 46.3, 60.1),
    ("3D (B) + window, 10 fps", 3, 84.0, 78.6, 80.6, 87.0),
    ("3D (K) + window, 10 fps", 3, 84.3, 78.6, 80.0, 87.0),
    ("S-CNN", 1, 74.0, None, 37.7, None),
    ("S-CNN + TCN, C=10, causal", 1, 76.8, 71.5, 57.3, 69.6),
    ("S-CNN + TCN, C=10", 3, 76.1, 69.9, 68.2, 77.9),
    ("ST-CNN", 10, 77.7, None, 68.0, None),
    ("S-CNN + TCN, C=75", 22.5, 81.4, 77.6, 84.9, 89.6),
    ("S-CNN + TCN + deep RL", None, 81.4, None, 88.0, 92.0),
)
