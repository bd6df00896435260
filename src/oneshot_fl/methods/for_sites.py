"""The methods that can combine each kind of site file. The first is the default."""

SITE_METHODS = {
    "statistics": ("gaussian_head", "ridge_head"),
    "model": ("weighted_average", "size_weighted", "average"),
}
