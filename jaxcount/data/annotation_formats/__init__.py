"""Parsers for the export formats of annotation tools. `exports.read_export` is the entry point.

Each parser has a function `parse_document(document)`, which takes parsed JSON, an XML root element or a CSV file's
path. It returns one `ImageAnnotations` per image, or an empty list if `document` has another format. YOLO
spans several files, so its module has `read_entries(source)` instead.
"""
