name: web
copy: $(./../name)
nested: {list: [a, "$(./../0)", "<$(/name)>"], "$(/name)": '\$(./plain) $(date +%s)'}
---
metadata: {name: "{{ object.metadata.name }}", labels: {app: "{{ @ }}", "{{ canary }}": "$(../../name)-{{ n }}"}}
loop: $(./../loop)
"=(anchored)": {a/b: 1, c: "$(./../a~1b)"}
