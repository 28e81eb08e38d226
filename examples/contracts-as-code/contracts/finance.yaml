kind: Signature
contract: orders
consumer: finance
columns: [amount]
notify: finance@example.com
