tag: "1"
password: correct-horse
