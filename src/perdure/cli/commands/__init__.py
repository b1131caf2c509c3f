"""One module for each command or group of commands, which registers them on `app`.

Every module is imported at each start, so slow imports must be `lazy`.
"""
