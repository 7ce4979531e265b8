"""Any agent that speaks the Agent Client Protocol, run by Gemba's own driver."""
