principals:
  gus: {roles: [guest]}

scenarios:
  - name: a grant is not enough without a credential
    steps:
      - {call: purge_orders, as: dev, expect: allow}
      - {call: purge_orders, as: gus, expect: {verdict: deny, contains: no credential}}
