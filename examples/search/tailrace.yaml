sources:
  shop:
    url: ${SOURCE_URL}
    tables: [product]
sinks:
  search:
    python: search_index:Index
    options:
      path: ${INDEX_FOLDER}
      columns: [name, description]
