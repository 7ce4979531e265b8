CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    who TEXT NOT NULL,
    action TEXT NOT NULL,
    asked TEXT NOT NULL,
    resolved TEXT NOT NULL,
    outcome TEXT NOT NULL
);
