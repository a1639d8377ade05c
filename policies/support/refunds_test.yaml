# Run with `seamgate policy test`. Calls go through the real gate, and no tool runs.
as: alice

scenarios:
  - name: a refund of up to $100 needs nobody
    steps:
      - call: refund
        args: {charge_id: 7001, amount: 100}
        expect: {verdict: allow, used: {refunds: 100}}

  - name: a larger refund waits for a manager
    steps:
      - call: refund
        args: {charge_id: 7002, amount: 100.01}
        expect: {verdict: pause, reasons: refunds over $100 need a manager}
      - approve: alice
        expect: refused
      - approve: maria
      - call: refund
        args: {charge_id: 7002, amount: 100.01}
        expect: allow

  - name: no manager can approve more than $5,000
    steps:
      - call: refund
        args: {charge_id: 7002, amount: 5000}
        expect: pause
      - call: refund
        args: {charge_id: 7002, amount: 5000.01}
        expect:
          verdict: deny
          reasons: refunds over $5,000 go through finance

  - name: a charge is refunded once
    steps:
      - call: refund
        args: {charge_id: 7000, amount: 39}
      - call: refund
        args: {charge_id: 7000, amount: 39}
        expect: {ran: false, used: {refunds: 39}}

  - name: only support may refund
    steps:
      - call: refund
        as: carl
        args: {charge_id: 7000, amount: 39}
        expect: {verdict: deny, reasons: no policy allows refund}
