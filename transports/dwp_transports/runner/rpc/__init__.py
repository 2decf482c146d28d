"""The runner's side of the link: it reads a controller's requests and answers them."""
