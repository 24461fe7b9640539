"""Renders pages in a browser that has no network. It is imported only when a page is rendered."""
