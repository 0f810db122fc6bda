"""What farms hold: folders, lists, labels, masks and pictures, and the dataset that they become."""
