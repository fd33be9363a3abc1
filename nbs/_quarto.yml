project:
  type: website

format:
  html:
    theme: cosmo
    toc: true
    html-math-method: mathml  # rendered by the browser, with nothing to fetch

website:
  search: true
  page-navigation: true
  sidebar:
    style: floating
    collapse-level: 1

metadata-files: [nbdev.yml, sidebar.yml]
