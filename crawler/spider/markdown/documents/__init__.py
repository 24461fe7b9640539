"""Files as Markdown: PDF, Word, Excel, PowerPoint and text."""
