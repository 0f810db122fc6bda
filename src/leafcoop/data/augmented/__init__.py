"""Copies that were turned by any angle, cropped, stretched or relit, which `data.copies` does not look for.

`keypoints` sketches each file. `search` shortlists pairs (`neighbours`) and judges each (`comparison`), by
laying one over the other (`registration`) and measuring what differs (`agreement`).

Only likely pairs are compared, so what is found depends on the whole collection. Under differential privacy
it must therefore change nothing that is summed.
"""
