import { credentials } from "./api.js";

document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);
SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  validatorUrl: null, // Or Swagger UI would send the schema's address to swagger.io.
  requestInterceptor: (request) => ({ ...request, headers: { ...request.headers, ...credentials() } }),
  showMutatedRequest: false, // The curl command that it shows must not hold the session's key.
});
