as: ines

principals:
  test-guest: {roles: [staff], tenant: acme}

scenarios:
  - name: a document stays for its roles, for its users, or for all
    steps:
      - &search
        call: search
        returns:
          documents:
            - {id: a, roles: [hr]}
            - {id: b, roles: ["*"]}
            - {id: c, users: [ines]}
            - {id: d, roles: [staff], tenant: acme}
        expect: {result: {documents: [{id: b, roles: ["*"]}, {id: c, users: [ines]}]}}
      - {<<: *search, as: hana, expect: {result: {documents: [{id: a, roles: [hr]}, {id: b, roles: ["*"]}]}}}
      - {<<: *search, as: test-guest, expect: {result: {documents: [{id: d, roles: [staff], tenant: acme}]}}}

  - name: a missing or malformed label admits nobody
    steps:
      - call: search
        returns:
          - {id: none}
          - {id: text, roles: staff}
          - {id: object, roles: {a: staff}}
          - {id: mixed, roles: [staff, 7]}
          - {id: half, roles: [staff], users: null}
          - {id: tenants, roles: [staff], tenant: [default]}
          - a bare string
          - null
          - {roles: [staff]}
        expect: {result: [{roles: [staff]}]}

  - name: a result with no list of documents is withheld, from that tool alone
    steps:
      - &plain {call: search, returns: pay bands, expect: {reasons: the result is not a list of labelled documents}}
      - {<<: *plain, returns: {hits: [{id: a, roles: [hr]}]}}
      - {<<: *plain, returns: {documents: {id: a, roles: [hr]}}}
      - {call: clock, returns: noon, expect: {result: noon}}
      - {call: clock, returns: [{id: a}], expect: {result: [{id: a}]}}

  - name: a reply cites only what was retrieved in its session
    steps:
      - {call: search, returns: [{id: a, roles: [hr]}, {id: b, roles: [staff]}, {id: 7, roles: [staff]}]}
      - {reply: "See [doc:b] and [doc: 7].", expect: allow}
      - {reply: No source says., expect: allow}
      - {reply: "See [doc:b] and [doc:a].", expect: deny}
      - {reply: "See [doc:b].", session: another, expect: deny}
