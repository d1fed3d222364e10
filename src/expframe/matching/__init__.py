"""What sparse and dense matching share: pairs with a known geometry, and how matches are scored."""
