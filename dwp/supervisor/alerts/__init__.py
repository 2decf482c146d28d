"""Telling a person who is away that something needs them."""
