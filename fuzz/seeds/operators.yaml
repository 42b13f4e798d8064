{all: [{key: "{{ request.operation }}", operator: Equals, value: "CR*T?"}, {key: 1Gi, operator: NotEquals, value: 1024Mi}]}
---
{any: [{key: "{{ list }}", operator: AllIn, value: ["1", "2*"]}, {key: [a, 3], operator: AnyNotIn, value: '["a"]'}]}
---
{any: [{key: 5, operator: AnyIn, value: 1-3}, {key: [1Gi], operator: AllNotIn, value: "1Mi!-2Gi"}, {key: a, operator: In, value: [a]}]}
---
{all: [{key: 1.2.3-rc.1, operator: GreaterThan, value: 1.0.0}, {key: 1e3, operator: LessThanOrEquals, value: "2.5e+9"}]}
---
{all: [{key: 1h30m, operator: DurationGreaterThan, value: 60}, {key: "-1.5us", operator: LessThan, value: 2s}]}
---
{all: [{key: {a: [1]}, operator: NotIn, value: "{{ object.metadata }}"}, {key: true, operator: GreaterThanOrEquals, value: null}]}
