"""Rounds, their schedule and loop, each side of a sum, and the simulation on one computer."""
