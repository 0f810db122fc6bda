"""`trends`: each disease's share of scouted photos, by place and week."""
