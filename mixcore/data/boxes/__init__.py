"""Images with boxes: COCO, Pascal VOC and YOLO, and how their boxes are stored."""
