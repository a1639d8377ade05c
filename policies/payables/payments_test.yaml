# Run with `seamgate policy test`. Calls go through the real gate, and no tool runs.
as: priya

scenarios:
  - name: an invoice is paid once
    steps:
      - call: pay_invoice
        args: {invoice: INV-1, amount: 10000}
        expect: {verdict: allow, ran: true}
      - call: pay_invoice
        args: {invoice: INV-1, amount: 10000}
        session: another
        expect: {ran: false, used: {payments: 10000}}

  - name: a payment that may have happened is not sent again
    steps:
      - call: pay_invoice
        args: {invoice: INV-1, amount: 4200}
        outcome: unknown
        returns: the bank timed out
      - call: pay_invoice
        args: {invoice: INV-1, amount: 4200}
        expect: {status: unknown, ran: false}

  - name: a large payment needs two controllers
    steps:
      - call: pay_invoice
        args: {invoice: INV-2, amount: 10000.01}
        expect:
          verdict: pause
          reasons: payments over $10,000 need two controllers
      - approve: chen
        expect: pending
      - approve: chen
        expect: refused
      - approve: noor
        expect: approved
      - call: pay_invoice
        args: {invoice: INV-2, amount: 10000.01}
        expect: allow

  - name: the daily budget holds, and is renewed
    steps:
      - call: pay_invoice
        args: {invoice: INV-3, amount: 50000}
        expect: pause
      - approve: chen
      - approve: noor
      - call: pay_invoice
        args: {invoice: INV-3, amount: 50000}
      - call: pay_invoice
        args: {invoice: INV-4, amount: 0.01}
        expect: {verdict: deny, contains: the budget payments}
      - wait: 1day
      - call: pay_invoice
        args: {invoice: INV-4, amount: 0.01}
        expect: allow

  - name: a controller cannot pay
    steps:
      - call: pay_invoice
        as: chen
        args: {invoice: INV-1, amount: 10}
        expect: {verdict: deny, reasons: no policy allows pay_invoice}
