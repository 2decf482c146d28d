"""A patch on the page: by file, with syntax colours, and in parts. `templates/diff.html` draws it."""
