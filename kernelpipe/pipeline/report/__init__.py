"""A run as one HTML page that needs no script and no network.

`sample`, `figures` and `flat` gather plain JSON from the rows and the model. `page` draws it,
through `verdict` (with `margins` and `diagnosis`), `charts` and `scatter`, and never touches a row
or a model.
"""
