import xarray as xr


def render_run(tree: xr.DataTree) -> str:
    return ""
