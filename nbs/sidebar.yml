website:
  sidebar:
    contents:
      - tour.ipynb
      - { section: Foundations, contents: core/*.ipynb }
      - { section: The method, contents: method/*.ipynb }
      - { section: Models and texts, contents: models/*.ipynb }
      - { section: Results, contents: results/*.ipynb }
      - { section: Studies, contents: studies/*.ipynb }
      - { section: Reproducing, contents: reproduction/*.ipynb }
      - { section: The paper, contents: paper/*.ipynb }
      - { section: The program, contents: app/*.ipynb }
