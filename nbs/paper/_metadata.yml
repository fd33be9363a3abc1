# On the site these pages read as articles, with their code folded away.
code-fold: true
