"""A run as one HTML page that needs no script and no network.

`figures` gathers plain JSON from the rows and the model, with `sample` and `few_columns`.
`page` draws that JSON, with `verdict`, `charts` and `scatter`, and never touches a row or a model.
"""
