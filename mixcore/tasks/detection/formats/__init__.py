"""Readers for COCO, Pascal VOC and YOLO annotations."""
