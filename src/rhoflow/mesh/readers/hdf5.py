"""HDF5 files that come from users."""

from pathlib import Path

import h5py

from rhoflow.errors import InputError


def require_own_data(path: Path) -> None:
    """HDF5 can pass off the bytes of any other file as an array, and so copy them into results."""
    with h5py.File(path, "r") as file:

        def name_if_foreign(name: str, link: object) -> str | None:
            item = file[name] if isinstance(link, h5py.HardLink) else None
            is_borrowed = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
            return name if is_borrowed or isinstance(link, h5py.ExternalLink) else None

        if name := file.visititems_links(name_if_foreign):
            raise InputError(
                f"{path.name} takes {name} from another file; save it with all its data inside"
            )
