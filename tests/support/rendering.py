"""Render a template as discovery does."""

from thinkproxy.templates.errors import RenderError


def renderer(compiled):
    def render(request):
        try:
            return compiled.render(request)
        except RenderError:
            return None

    return render
