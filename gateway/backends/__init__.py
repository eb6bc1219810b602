"""The kinds of backend that serve categories. `registry` lists them."""
