"""Statistics and reports over run folders. Imports no torch.

Run folders become records, records become a comparison, and `forms` writes that out.
"""
