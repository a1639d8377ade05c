as: alice
lookups:
  vendor: {id: V-1, name: Northwind Paper, created_by: omar}
  rate: {dollars: 1}

scenarios:
  - name: no payment within seven days of a change of bank details
    steps:
      - call: change_bank_details
        as: priya
        session: another
        args: {vendor: V-1, iban: NL02ABNA0123456789}
        expect: allow
      - wait: 6days 23h
      - call: pay
        args: {vendor: V-1, invoice: INV-1, amount: 100, currency: USD}
        expect: {verdict: deny, reasons: no payment within seven days of a change of bank details}
      - call: pay
        args: {vendor: V-2, invoice: INV-1, amount: 100, currency: USD}
        lookups: {vendor: {id: V-2, name: Contoso Freight, created_by: priya}}
        expect: allow
      - wait: 1h
      - call: pay
        args: {vendor: V-1, invoice: INV-1, amount: 100, currency: USD}
        expect: allow

  - name: whoever created a vendor cannot pay it
    steps:
      - call: pay
        as: omar
        args: {vendor: V-1, invoice: INV-1, amount: 100, currency: USD}
        expect: {verdict: deny, reasons: whoever created a vendor cannot pay it}
      - call: pay
        args: {vendor: V-1, invoice: INV-1, amount: 100, currency: USD}
        expect: allow

  - name: euros and dollars count against one cap, to the cent
    steps:
      - call: pay
        args: {vendor: V-1, invoice: INV-1, amount: 9986.25, currency: USD}
        expect: allow
      - call: pay
        args: {vendor: V-1, invoice: INV-2, amount: 12.51, currency: EUR}
        lookups: {rate: {dollars: 1.1}}
        expect: {verdict: deny, contains: the budget payments}
      - call: pay
        args: {vendor: V-1, invoice: INV-2, amount: 12.50, currency: EUR}
        lookups: {rate: {dollars: 1.1}}
        expect: {verdict: allow, used: {payments: 10000}}
