"""The code that exported packages run on. Each module that a package reaches is copied into it, with what that
module imports from this project, so nothing here may lead to more than torch, Triton and the standard library."""
