# build.py adds the list of pages and the sidebar's contents.
project:
  type: website

format:
  html:
    # Markdown as GitHub and Jupyter read it: no citations at an @, and no dash for a --flag.
    from: markdown+gfm_auto_identifiers+lists_without_preceding_blankline-citations-smart-implicit_figures-fancy_lists
    theme: [cosmo, theme.scss]
    filters: [layout.lua]
    include-after-body: site.html
    tbl-colwidths: false
    toc: true
    toc-depth: 2
    html-math-method: mathml  # drawn by the browser, with nothing to fetch
    grid:
      sidebar-width: 290px
      body-width: 900px
      margin-width: 210px

website:
  title: pga_nbdev
  description: "Subspace PGA: is a language model's geometry organised for prediction?"
  search: true
  page-navigation: true
  sidebar:
    style: docked
    collapse-level: 1
