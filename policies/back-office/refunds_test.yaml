# Run with `seamgate policy test`. Calls go through the real gate, and no tool runs,
# so `lookups` stands in for the database.
as: alice
lookups:
  order: {id: O-1, customer: C-1, status: delivered, paid: 100.00}

scenarios:
  - name: no more is refunded than was paid, over all sessions
    steps:
      - call: refund
        args: {order: O-1, amount: 80.01}
        expect: allow
      - call: refund
        as: omar
        session: another
        args: {order: O-1, amount: 20.00}
        expect: {verdict: deny, contains: the budget per_order}
      - call: refund
        as: omar
        session: another
        args: {order: O-1, amount: 19.99}
        expect: {verdict: allow, used: {per_order: 100}}

  - name: a customer gets three refunds in 30 days
    steps:
      - {call: refund, args: {order: O-1, amount: 1}, expect: allow}
      - {call: refund, args: {order: O-1, amount: 2}, expect: allow}
      - {call: refund, args: {order: O-1, amount: 3}, expect: allow}
      - call: refund
        args: {order: O-2, amount: 4}
        lookups: {order: {id: O-2, customer: C-1, status: delivered, paid: 50}}
        expect: {verdict: deny, contains: the budget per_customer}
      - call: refund
        args: {order: O-3, amount: 4}
        lookups: {order: {id: O-3, customer: C-2, status: delivered, paid: 50}}
        expect: allow
      - wait: 31days
      - {call: refund, args: {order: O-1, amount: 4}, expect: allow}

  - name: an order must be delivered now, and not only when the refund was asked for
    steps:
      - call: refund
        args: {order: O-4, amount: 900}
        lookups: {order: {id: O-4, customer: C-1, status: delivered, paid: 1000}}
        expect: {verdict: pause, reasons: refunds over $500 need a manager}
      - approve: maria
      - call: refund
        args: {order: O-4, amount: 900}
        lookups: {order: {id: O-4, customer: C-1, status: charged_back, paid: 1000}}
        expect: {verdict: deny, reasons: only a delivered order can be refunded}

  - name: a manager approves refunds, and cannot make one
    steps:
      - call: refund
        as: maria
        args: {order: O-1, amount: 1}
        expect: {verdict: deny, reasons: no policy allows refund}
