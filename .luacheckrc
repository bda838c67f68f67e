std = "lua51"
read_globals = { "obj" }
