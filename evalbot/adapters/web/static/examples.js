// What a first visit offers to click. One that `needs` a module is offered only where the server has it.

const EXAMPLES = [
  { title: "Big numbers", code: "2 ** 200" },
  { title: "A loop", code: 'for n in range(1, 6):\n    print("*" * n)' },
  { title: "Ask a question", code: 'name = input("Your name? ")\nprint(f"Hello, {name}!")' },
  { title: "A function", code: "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\n\n[fib(n) for n in range(10)]" },
  { title: "Count letters", code: 'from collections import Counter\nCounter("mississippi").most_common()' },
  { title: "A plot", needs: "matplotlib", code: "import matplotlib.pyplot as plt\nplt.plot([n * n for n in range(-10, 11)])\nplt.show()" },
  { title: "Roll dice", code: "import random\n[random.randint(1, 6) for _ in range(5)]" },
];

export const examplesFor = (modules) => EXAMPLES.filter(({ needs }) => !needs || modules.includes(needs)).slice(0, 6);
