"""Clock constraints, as a package so that every kind of install has them."""
