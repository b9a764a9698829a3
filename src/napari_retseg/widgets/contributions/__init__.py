"""The npe2 reader, writer and sample data, and the viewer launcher."""
