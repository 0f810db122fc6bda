"""Phones as members: what the hub and the sponsors share. Their own sides are in hub/phones and farm."""
