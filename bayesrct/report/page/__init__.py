"""`fit.rct.report`: one offline page for whoever decides.

Its HTML, styles, scripts and words are in templates/.
"""
