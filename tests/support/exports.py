"""Sample exports. Each annotates the same two heads in a.jpg, as a point and a box. Most also list an empty b.jpg."""

import json

HEADS = [[16, 12], [40, 30]]

CVAT = """<?xml version="1.0" encoding="utf-8"?><annotations><version>1.1</version><meta/>
<image id="0" name="day one/a.jpg" width="64" height="48"><points label="head" occluded="0" points="16.00,12.00"/>
<box label="head" xtl="36" ytl="27" xbr="44" ybr="33"/>
<tag label="rain"/><box label="car" xtl="1" ytl="1" xbr="9" ybr="9"/>
</image><image id="1" name="day one/b.jpg" width="64" height="48"/></annotations>"""

VOC = """<annotation><filename>a.jpg</filename><size><width>64</width><height>48</height></size>
<object><name>person</name><bndbox><xmin>15</xmin><ymin>11</ymin><xmax>19</xmax><ymax>15</ymax></bndbox></object>
<object><name>person</name><bndbox><xmin>37</xmin><ymin>28</ymin><xmax>45</xmax><ymax>34</ymax></bndbox></object>
</annotation>"""

LABELME = {
    "imagePath": "..\\elsewhere\\A.JPG",
    "imageData": None,
    "imageHeight": 96,
    "imageWidth": 128,
    "shapes": [
        {"label": "p", "shape_type": "circle", "points": [[32, 24], [36, 24]]},
        {"label": "p", "shape_type": "rectangle", "points": [[88, 66], [72, 54]]},
    ],
}

COCO = {
    "images": [{"id": 7, "file_name": "a.jpg", "width": 64, "height": 48}, {"id": 3, "file_name": "b.jpg"}],
    "categories": [{"id": 1, "name": "head"}],
    "annotations": [
        {"image_id": 7, "category_id": 1, "keypoints": [16, 12, 2], "bbox": [0, 0, 0, 0]},
        {"image_id": 7, "category_id": 1, "bbox": [36, 27, 8, 6], "iscrowd": 0},
    ],
}

VIA_SHAPES = [{"name": "point", "cx": 16, "cy": 12}, {"name": "rect", "x": 36, "y": 27, "width": 8, "height": 6}]
VIA_REGIONS = [{"shape_attributes": shape, "region_attributes": {}} for shape in VIA_SHAPES]
VIA = {"a.jpg123": {"filename": "a.jpg", "regions": VIA_REGIONS}, "b.jpg456": {"filename": "b.jpg", "regions": []}}
VIA_CSV = '''#filename,region_id,region_shape_attributes,region_attributes
a.jpg,0,"{""name"": ""point"", ""cx"": 16, ""cy"": 12}","{}"
a.jpg,1,"{""name"": ""rect"", ""x"": 36, ""y"": 27, ""width"": 8, ""height"": 6}","{}"
b.jpg,0,"{}","{}"'''
VIA_3 = {
    "file": {"1": {"fname": "a.jpg"}, "2": {"fname": "b.jpg"}},
    "view": {"1": {"fid_list": [1]}, "2": {"fid_list": [2]}},
    "metadata": {"x": {"vid": "1", "xy": [1, 16, 12], "av": {}}, "y": {"vid": "1", "xy": [2, 36, 27, 8, 6], "av": {}}},
}

KEYPOINT = {"x": 25, "y": 25, "width": 0.5, "keypointlabels": ["Head"]}
# Rotated by 90 degrees clockwise about its first vertex, (43, 26), this 8 x 6 box has its centre at (40, 30).
UNLABELLED_BOX = {"x": 4300 / 64, "y": 2600 / 48, "width": 12.5, "height": 12.5, "rotation": 90}
BOX = UNLABELLED_BOX | {"rectanglelabels": ["Head"]}
LABEL_STUDIO = [
    {
        "data": {"image": "/data/upload/1/0a1b2c3d-a.jpg"},
        "annotations": [
            {
                "updated_at": "2027-01-02",
                "result": [{"id": "p", "value": KEYPOINT}, {"id": "q", "value": BOX}, {"id": "q", "value": BOX}],
            },
            {"updated_at": "2027-01-01", "result": []},
        ],
        "predictions": [{"result": [{"value": KEYPOINT}]}],
    },
    {"data": {"image": "/data/local-files/?d=day%20one/b.jpg"}, "annotations": [{"was_cancelled": True, "result": []}]},
]
LABEL_STUDIO_MIN = [{"img": "/data/upload/1/0a1b2c3d-a.jpg", "annotation_id": 1, "kp": [KEYPOINT], "box": [BOX]}]

# The text of each sample, by file name.
EXPORTS = {
    "cvat.xml": CVAT,
    "voc.xml": VOC,
    "labelme.json": json.dumps(LABELME, indent=1),
    "coco.json": json.dumps(COCO, indent=1),
    "via.json": json.dumps(VIA, indent=1),
    "via_project.json": json.dumps({"_via_settings": {}, "_via_img_metadata": VIA}, indent=1),
    "via.csv": VIA_CSV,
    "via3.json": json.dumps(VIA_3, indent=1),
    "studio.json": json.dumps(LABEL_STUDIO, indent=1),
    "studio_min.json": json.dumps(LABEL_STUDIO_MIN, indent=1),
}


def make_coco(instances, label="head", image_name="a.jpg", **category_fields):
    """Return a COCO document in which one image has `instances`, all of one category."""
    return {
        "images": [{"id": 1, "file_name": image_name}],
        "categories": [{"id": 1, "name": label, **category_fields}],
        "annotations": [{"image_id": 1, "category_id": 1, **instance} for instance in instances],
    }
