"""Inputs that lie in the process: code, modules, settings and the values of libraries."""
