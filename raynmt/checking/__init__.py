"""The checks of `raynmt check` that concern devices. They need only torch and numpy: `python -m raynmt.checking`."""
