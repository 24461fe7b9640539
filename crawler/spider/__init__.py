"""What users write against: spiders, requests, responses, items, forms and selectors."""
