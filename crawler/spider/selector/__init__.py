"""CSS and XPath selection, with parsel's answers."""
