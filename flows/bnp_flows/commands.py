"""The `demo` and `study` commands."""

from cyclopts import App

demo = App(name="demo")
study = App(name="study")
