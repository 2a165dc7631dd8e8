import js from "@eslint/js";
import globals from "globals";

const MARKUP = "/^(innerHTML|outerHTML|insertAdjacentHTML|dangerouslySetInnerHTML)$/";

export default [
  { ignores: ["app/vendor", "test-results"] },
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "prefer-const": "error" } },
  {
    files: ["app/**"],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-console": "error",
      "no-restricted-syntax": [
        "error",
        { selector: `Identifier[name=${MARKUP}]`, message: "Users' text must stay text." },
        { selector: "TemplateElement[value.raw=/innerHTML/i]", message: "Users' text must stay text." },
      ],
    },
  },
  { ignores: ["app/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
